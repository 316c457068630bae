"""`serve`: HTTP and Modbus around one `Inspector`. Needs the extra of that name, and no torch."""
