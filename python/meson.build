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
    'binding/categories.c',
    'binding/collate.c',
    'binding/columns.c',
    'binding/digests.c',
    'binding/fetch.c',
    'binding/field_options.c',
    'binding/finalize.c',
    'binding/fingerprint.c',
    'binding/gather.c',
    'binding/gatherer.c',
    'binding/image_collate.c',
    'binding/image_folder.c',
    'binding/image_processor.c',
    'binding/image_rows.c',
    'binding/images.c',
    'binding/iterator.c',
    'binding/json.c',
    'binding/keys.c',
    'binding/locks.c',
    'binding/mapped_file.c',
    'binding/matrices.c',
    'binding/mixture.c',
    'binding/module.c',
    'binding/objects.c',
    'binding/pack.c',
    'binding/pad.c',
    'binding/parquet.c',
    'binding/plans.c',
    'binding/pool.c',
    'binding/prefetch.c',
    'binding/process.c',
    'binding/row_file.c',
    'binding/schedule.c',
    'binding/source.c',
    'binding/spans.c',
    'binding/stack.c',
    'binding/stats.c',
    'binding/stream.c',
    'binding/tables.c',
    'binding/tar.c',
    'binding/tokens.c',
    'binding/window.c',
  ),
  c_args: ['-isystem', numpy_headers],
  dependencies: engine,
  limited_api: '3.11',
  subdir: 'headrace',
  install: true,
)

# exclude_directories takes no patterns.
bytecode_folders = ['__pycache__']
foreach folder : run_command(
  python,
  '-c', 'import glob, sys; print(*glob.glob("**/", root_dir=sys.argv[1], recursive=True))',
  meson.current_source_dir() / 'headrace',
  check: true,
).stdout().split()
  bytecode_folders += folder / '__pycache__'
endforeach

install_subdir(
  'headrace',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: bytecode_folders,
)
