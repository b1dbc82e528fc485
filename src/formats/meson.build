sources += files(
  'coo.c',
  'csr.c',
  'dense.c',
  'image_folder.c',
  'image_listing.c',
  'index_map.c',
  'json_chunk.c',
  'json_metadata_scan.c',
  'json_scanner.c',
  'json_shape.c',
  'sparse.c',
  'stored.c',
)
