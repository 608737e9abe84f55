"""One way to draw: styles, text helpers, pages and the table, for the screen and for printed reports alike."""
