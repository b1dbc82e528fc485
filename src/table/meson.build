sources += files(
  'array.c',
  'builder.c',
  'chunk.c',
  'computed.c',
  'records.c',
  'row_file.c',
  'table.c',
  'type.c',
)
