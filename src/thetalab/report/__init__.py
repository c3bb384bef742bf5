"""Tables, plots and the HTML page. A task's own sections are in the module of the same name."""
