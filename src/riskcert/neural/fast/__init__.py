"""A fresh draw of every weight for every row, at about the cost of a forward pass."""
