sources += files(
  'bytes.c',
  'copy.c',
  'copy_avx2.c',
  'cpu.c',
  'error.c',
  'options.c',
  'version.c',
)
