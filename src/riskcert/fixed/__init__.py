"""Running a fixed model of any kind on unseen rows, and counting its losses."""
