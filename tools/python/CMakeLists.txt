# The package uses only the C interface. So besides being part of the main build, this builds alone against an
# installed TKW, for any Python.
cmake_minimum_required(VERSION 3.25)
project(tkw_python LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tkw REQUIRED)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
# CMake knows the stable ABI from 3.26 on. On Linux it needs nothing but the headers.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule ALIAS Python::Module)
  set(Python_SOSABI abi3)
endif()
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

# From Python 3.12 on, one build serves every later version.
file(GLOB native CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_DOMAIN tkw STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${native})
target_compile_features(_native PRIVATE cxx_std_20)
target_compile_options(_native PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/../..)
# A process keeps the libstdc++ that it loads first, and the system's may be too old for a PyTorch from conda.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ TKW_PYTHON_HAS_STATIC_LIBSTDCXX)
if(TKW_PYTHON_HAS_STATIC_LIBSTDCXX)
  target_link_options(_native PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
target_link_libraries(_native PRIVATE tkw::compiler)

# The build tree has a package that imports as it is.
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/python/tkw)
file(GLOB sources CONFIGURE_DEPENDS tkw/*.py tkw/*.pyi tkw/py.typed)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/python/tkw)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${CMAKE_BINARY_DIR}/python/tkw/${name} SYMBOLIC COPY_ON_ERROR)
endforeach()

set(CMAKE_INSTALL_MESSAGE NEVER)
if(SKBUILD)
  set(destination .)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
else()
  set(destination python/tkw)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/../../lib)
endif()
install(TARGETS _native LIBRARY DESTINATION ${destination} COMPONENT python)
install(FILES ${sources} DESTINATION ${destination} COMPONENT python)
