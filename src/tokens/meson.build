sources += files(
  'documents.c',
  'format.c',
  'index.c',
  'kernels.c',
  'npy.c',
  'pack.c',
  'pass.c',
  'plan.c',
  'tokens.c',
)
