sources += files(
  'array.c',
  'builder.c',
  'chunk.c',
  'table.c',
  'type.c',
)
