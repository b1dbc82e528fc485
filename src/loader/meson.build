sources += files(
  'advice.c',
  'callbacks.c',
  'iter.c',
  'lazy_order.c',
  'loader.c',
  'plan_chunks.c',
  'plan_order.c',
  'plan_stream.c',
  'schedule.c',
)
