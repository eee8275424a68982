"""Reading the small tables that people type or save from a spreadsheet."""
