"""The commands for images and boxes."""
