"""From a file to frames: decoding, pictures, shots and spans."""
