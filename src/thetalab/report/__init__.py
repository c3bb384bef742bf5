"""Tables, plots and HTML pages. The sections that belong to one method are in its folder."""
