executable('lines', 'lines.c', dependencies: engine)
