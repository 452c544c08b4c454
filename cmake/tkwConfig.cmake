# Gives tkw::runtime, tkw::compiler, tkw::tkwc and tkw_add_kernels.
include(${CMAKE_CURRENT_LIST_DIR}/tkwTargets.cmake)
if(NOT TARGET tkw::tkwc)
  # From a wheel, it is among the scripts: of `pip install --target`, or of the prefix above lib/pythonX.Y/site-packages.
  cmake_path(SET tkw_site NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../../..)
  find_program(TKW_TKWC tkwc HINTS ${tkw_site}/bin ${tkw_site}/../../../bin REQUIRED)
  add_executable(tkw::tkwc IMPORTED)
  set_target_properties(tkw::tkwc PROPERTIES IMPORTED_LOCATION ${TKW_TKWC})
endif()
include(${CMAKE_CURRENT_LIST_DIR}/AddKernels.cmake)
