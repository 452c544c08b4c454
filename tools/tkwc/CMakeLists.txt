find_package(CLI11 REQUIRED)

tkw_component(data OPTIMISED USES tkw_ir tkw_launch)

llvm_map_components_to_libnames(protocol_libraries supportlsp)
tkw_component(lsp USES tkw_editor tkw_llvm ${protocol_libraries})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tkwc ${sources})
add_executable(tkw::tkwc ALIAS tkwc)
target_link_libraries(tkwc PRIVATE tkw_data tkw_lsp tkw_explain tkw_tune CLI11::CLI11)
set_source_files_properties(options.cpp PROPERTIES COMPILE_DEFINITIONS TKW_VERSION="${PROJECT_VERSION}")
# At a fixed address, LLVM's tables need no relocation, which would be much of a small kernel's compile time.
target_link_options(tkwc PRIVATE -no-pie)
if(TKW_HAS_STATIC_LIBSTDCXX)
  target_link_options(tkwc PRIVATE -static-libstdc++ -static-libgcc)
endif()
if(TKW_PRECOMPILE_HEADERS)
  target_compile_options(tkwc PRIVATE -fPIC)
  set_target_properties(tkwc PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_precompile_headers(tkwc REUSE_FROM tkw_precompiled)
endif()
