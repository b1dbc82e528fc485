sources += files(
  'images.c',
  'order.c',
  'process.c',
  'table.c',
)
