"""One game at a time: records, their file formats, and playing as a person."""
