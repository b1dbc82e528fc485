sources += files(
  'batch.c',
  'export.c',
  'schema.c',
  'slab.c',
  'slab_pool.c',
  'stopwatch.c',
  'task.c',
  'types.c',
  'writer.c',
)
