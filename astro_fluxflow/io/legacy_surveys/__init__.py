"""The conventions of the DESI Legacy Imaging Surveys' files."""
