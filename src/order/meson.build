sources += files(
  'blocks.c',
  'bucket.c',
  'cursor.c',
  'order.c',
  'partition.c',
  'permutation.c',
  'ranges.c',
  'sequence.c',
  'state.c',
)
