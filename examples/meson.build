executable('images', 'images.c', dependencies: engine)
executable('lines', 'lines.c', dependencies: engine)
executable('logistic', 'logistic.c', dependencies: engine)
