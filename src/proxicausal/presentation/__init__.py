"""Results as text, HTML, JSON, plots and reports. Results import these on first use."""
