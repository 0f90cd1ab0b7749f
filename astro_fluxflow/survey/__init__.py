"""Downloads from the Legacy Surveys. Nothing else in the package uses the internet."""
