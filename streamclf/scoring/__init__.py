"""From a fitted classifier and rows to scores, predictions, reasons and drift."""
