"""`copy`, and its stratified splits."""
