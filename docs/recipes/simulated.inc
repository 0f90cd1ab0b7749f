.. note::

   The sky on this page is simulated, and ``server`` is the address of a local imitation of the survey. To use the
   real survey, leave out ``server=server``. In a checkout of the source, ``pytest docs/recipes`` runs the page.
