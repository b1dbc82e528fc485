python = import('python').find_installation(pure: false)

numpy_headers = run_command(
  python,
  '-c', 'import numpy; print(numpy.get_include())',
  check: true,
).stdout().strip()

python.extension_module(
  '_core',
  files(
    'binding/array.c',
    'binding/collate.c',
    'binding/columns.c',
    'binding/digests.c',
    'binding/fetch.c',
    'binding/fingerprint.c',
    'binding/gather.c',
    'binding/gatherer.c',
    'binding/image_folder.c',
    'binding/images.c',
    'binding/iterator.c',
    'binding/json.c',
    'binding/keys.c',
    'binding/locks.c',
    'binding/matrices.c',
    'binding/module.c',
    'binding/objects.c',
    'binding/pack.c',
    'binding/pad.c',
    'binding/plans.c',
    'binding/pool.c',
    'binding/process.c',
    'binding/schedule.c',
    'binding/source.c',
    'binding/stack.c',
    'binding/stats.c',
    'binding/stream.c',
    'binding/tables.c',
    'binding/window.c',
  ),
  c_args: ['-isystem', numpy_headers],
  dependencies: engine,
  limited_api: '3.11',
  subdir: 'headrace',
  install: true,
)

install_subdir(
  'headrace',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: [
    '__pycache__',
    '_cli/__pycache__',
    '_frameworks/__pycache__',
    '_table/__pycache__',
  ],
)
