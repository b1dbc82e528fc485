sources += files(
  'documents.c',
  'format.c',
  'index.c',
  'kernels.c',
  'kernels_avx2.c',
  'npy.c',
  'pack.c',
  'pass.c',
  'plan.c',
  'token_table.c',
  'tokens.c',
)
