sources += files(
  'advice.c',
  'callbacks.c',
  'iter.c',
  'lazy_tables.c',
  'loader.c',
  'mixture_source.c',
  'plan_chunks.c',
  'plan_mixture.c',
  'plan_order.c',
  'plan_stream.c',
  'schedule.c',
  'source_order.c',
)
