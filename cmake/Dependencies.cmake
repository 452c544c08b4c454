option(TKW_STATIC_COMPRESSION "Link the zlib and zstd that LLVM needs statically" OFF)
set(ZLIB_USE_STATIC_LIBS ${TKW_STATIC_COMPRESSION})

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_path(TKW_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

if(TKW_STATIC_COMPRESSION)
  # LLVM names this target, whichever kind there is.
  find_library(TKW_STATIC_ZSTD libzstd.a REQUIRED)
  set_target_properties(zstd::libzstd_shared PROPERTIES IMPORTED_LOCATION ${TKW_STATIC_ZSTD})
endif()

llvm_map_components_to_libnames(TKW_LLVM_LIBRARIES nvptxcodegen nvptxdesc nvptxinfo passes)
