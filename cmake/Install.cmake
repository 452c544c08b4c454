set(CMAKE_INSTALL_MESSAGE NEVER)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tkwConfigVersion.cmake COMPATIBILITY SameMajorVersion)

# A wheel has all this inside its Python package, but for tkwc, which goes among the scripts. It cannot hold a link.
if(SKBUILD)
  install(TARGETS tkwc DESTINATION ${SKBUILD_SCRIPTS_DIR})
  set(namelink NAMELINK_SKIP)
else()
  install(TARGETS tkwc EXPORT tkwTargets)
endif()
install(TARGETS tkw_runtime tkw_compiler EXPORT tkwTargets LIBRARY DESTINATION lib ${namelink} INCLUDES DESTINATION include)
install(EXPORT tkwTargets NAMESPACE tkw:: DESTINATION lib/cmake/tkw)
install(FILES cmake/tkwConfig.cmake cmake/AddKernels.cmake ${PROJECT_BINARY_DIR}/tkwConfigVersion.cmake
        DESTINATION lib/cmake/tkw)
install(DIRECTORY runtime/include/ compiler/include/ DESTINATION include)
# For callers that have no DLPack header of their own.
install(FILES ${TKW_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION include/tkw)
install(DIRECTORY dsl-examples/ DESTINATION share/tkw/examples OPTIONAL)
