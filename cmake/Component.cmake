option(TKW_PRECOMPILE_HEADERS "Precompile the headers that most sources include" OFF)

add_library(tkw_fmt STATIC cmake/fmt.cpp)
target_include_directories(tkw_fmt SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)

add_library(tkw_options INTERFACE)
target_include_directories(tkw_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(tkw_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -ffunction-sections -fdata-sections)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # It sees these in its own string and vector.
  target_compile_options(tkw_options INTERFACE -Wno-restrict -Wno-nonnull)
endif()
# The build id tells the disk cache one compiler from another.
target_link_options(tkw_options INTERFACE LINKER:--gc-sections LINKER:--as-needed LINKER:--build-id=sha1)
target_link_libraries(tkw_options INTERFACE tkw_fmt Threads::Threads)

# lld links LLVM several times faster.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld TKW_HAS_LLD)
if(TKW_HAS_LLD)
  target_link_options(tkw_options INTERFACE -fuse-ld=lld)
endif()

# With its own libstdc++, a library suits any host program and an older system, and tkwc starts a quarter sooner.
check_linker_flag(CXX -static-libstdc++ TKW_HAS_STATIC_LIBSTDCXX)

set(TKW_COMMON_HEADERS
  <algorithm> <array> <cmath> <deque> <filesystem> <functional> <map> <memory> <numeric> <optional> <set> <span>
  <string> <unordered_map> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
if(TKW_PRECOMPILE_HEADERS)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
  add_library(tkw_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_link_libraries(tkw_precompiled PRIVATE tkw_options)
  target_precompile_headers(tkw_precompiled PRIVATE ${TKW_COMMON_HEADERS})
endif()

# tkw_component(FOLDER [OPTIMISED] [USES targets...] [PRECOMPILES headers...]) builds every source in FOLDER as the static
# library tkw_FOLDER. An OPTIMISED component is built at -O3 in every configuration. Only clang precompiles our own
# headers, so that a build with g++ still finds an include that is missing.
function(tkw_component folder)
  cmake_parse_arguments(ARG "OPTIMISED" "" "USES;PRECOMPILES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    add_library(tkw_${folder} INTERFACE)
    target_link_libraries(tkw_${folder} INTERFACE tkw_options ${ARG_USES})
    return()
  endif()
  add_library(tkw_${folder} STATIC ${sources})
  target_link_libraries(tkw_${folder} PUBLIC tkw_options ${ARG_USES})
  if(ARG_OPTIMISED AND NOT CMAKE_BUILD_TYPE STREQUAL Release)
    target_compile_options(tkw_${folder} PRIVATE -O3)
  elseif(TKW_PRECOMPILE_HEADERS AND ARG_PRECOMPILES AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    target_precompile_headers(tkw_${folder} PRIVATE ${TKW_COMMON_HEADERS} ${ARG_PRECOMPILES})
  elseif(TKW_PRECOMPILE_HEADERS)
    target_precompile_headers(tkw_${folder} REUSE_FROM tkw_precompiled)
  endif()
endfunction()

# tkw_library(NAME FILE_NAME USES components...) builds c/*.cpp as the shared library tkw::NAME. It exports only the C
# interface in include/, so it can share a process with another LLVM or fmt.
function(tkw_library name file_name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS c/*.cpp)
  add_library(tkw_${name} SHARED ${sources})
  add_library(tkw::${name} ALIAS tkw_${name})
  set_target_properties(tkw_${name} PROPERTIES
    OUTPUT_NAME ${file_name} EXPORT_NAME ${name} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH $ORIGIN
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(tkw_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_compile_definitions(tkw_${name} PRIVATE TKW_VERSION="${PROJECT_VERSION}")
  target_compile_features(tkw_${name} INTERFACE cxx_std_17)
  target_link_libraries(tkw_${name} PRIVATE ${ARG_USES})
  target_link_options(tkw_${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  if(TKW_HAS_STATIC_LIBSTDCXX)
    target_link_options(tkw_${name} PRIVATE -static-libstdc++)
  endif()
endfunction()
