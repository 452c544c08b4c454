find_package(Catch2 2.13 REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

# Unit tests: unit/FOLDER/*.cpp becomes the program test_FOLDER, linked with the component of that name.

file(CONFIGURE OUTPUT catch_main.cpp CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
add_library(tkw_catch STATIC ${CMAKE_CURRENT_BINARY_DIR}/catch_main.cpp)
target_compile_options(tkw_catch PRIVATE -O0)
target_compile_definitions(tkw_catch INTERFACE TKW_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(tkw_catch PUBLIC Catch2::Catch2)

file(GLOB unit_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*/*.cpp)
# The CUDA device is tested against a mock driver, which needs NVIDIA's header.
find_path(TKW_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(NOT TKW_CUDA_INCLUDE_DIR)
  list(FILTER unit_sources EXCLUDE REGEX "^unit/cuda/")
endif()
foreach(source IN LISTS unit_sources)
  string(REGEX REPLACE "^unit/([^/]+)/.*" "\\1" folder ${source})
  if(NOT TARGET test_${folder})
    add_executable(test_${folder})
    set_target_properties(test_${folder} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    # Optimising Catch2's macros takes longer than the tests do.
    target_compile_options(test_${folder} PRIVATE -O0)
    target_link_libraries(test_${folder} PRIVATE tkw_${folder} tkw_catch)
    add_test(NAME unit.${folder} COMMAND test_${folder})
  endif()
  target_sources(test_${folder} PRIVATE ${source})
endforeach()

if(TKW_CUDA_INCLUDE_DIR)
  set(mock_folder ${CMAKE_CURRENT_BINARY_DIR}/mock_cuda)
  add_library(mock_cuda SHARED mock_cuda/mock.cpp)
  set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${mock_folder})
  target_include_directories(mock_cuda SYSTEM PUBLIC ${TKW_CUDA_INCLUDE_DIR})
  target_link_libraries(mock_cuda PRIVATE tkw_sim)
  target_link_libraries(test_cuda PRIVATE mock_cuda)
  set_tests_properties(unit.cuda PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${mock_folder})
endif()
target_link_libraries(test_compiler PRIVATE tkw_options)
target_link_libraries(test_jit PRIVATE tkw_sim)

# Golden tests and kernel tests find the compiler through TKWC, so they also run against an installed one.

if(TARGET tkwc)
  set(environment TKWC=$<TARGET_FILE:tkwc> TKW_LLVM_BIN=${LLVM_TOOLS_BINARY_DIR}
                  TKW_TEST_OUTPUT=${CMAKE_CURRENT_BINARY_DIR}/lit TKW_MOCK_CUDA=${mock_folder})
  find_program(TKW_LIT NAMES lit llvm-lit REQUIRED HINTS ${LLVM_TOOLS_BINARY_DIR})
  add_test(NAME lit COMMAND ${TKW_LIT} -sv ${CMAKE_CURRENT_SOURCE_DIR}/lit)
  foreach(shard RANGE 3)
    add_test(NAME kernels.${shard}
             COMMAND Python::Interpreter -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/kernels --shard ${shard}/4
                     --basetemp ${CMAKE_CURRENT_BINARY_DIR}/kernels.${shard})
    set_tests_properties(kernels.${shard} PROPERTIES ENVIRONMENT "${environment}" COST 100)
  endforeach()
  # `lint` runs before there is a compiler, so the layout of .tkw files is checked here.
  add_test(NAME fmt COMMAND tkwc fmt --check docs dsl-examples test tools WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_test(NAME editor COMMAND Python::Interpreter -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/editor)
  set_tests_properties(editor PROPERTIES ENVIRONMENT "${environment}")
  add_test(NAME fuzz COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/fuzz --count 1300
           --failures ${CMAKE_CURRENT_BINARY_DIR}/fuzz)
  add_test(NAME fuzz.programs COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_programs --count 40)
  add_test(NAME fuzz.maths COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/fuzz --maths --count 100
           --failures ${CMAKE_CURRENT_BINARY_DIR}/fuzz.maths)
  add_test(NAME fuzz.printed COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/fuzz --reprint --device ref --count 150
           --failures ${CMAKE_CURRENT_BINARY_DIR}/fuzz.printed)
  add_test(NAME fuzz.printed_maths COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/fuzz --reprint --maths --device ref
           --count 20 --failures ${CMAKE_CURRENT_BINARY_DIR}/fuzz.printed_maths)
  add_test(NAME fuzz.gradients COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_gradients --count 30)
  set_tests_properties(lit fuzz fuzz.programs fuzz.maths fuzz.printed fuzz.printed_maths fuzz.gradients
                       PROPERTIES ENVIRONMENT "${environment}")
endif()

if(TKW_BUILD_PYTHON)
  add_test(NAME package COMMAND Python::Interpreter -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/package -k "not wheel")
  add_test(NAME wheel COMMAND Python::Interpreter -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/package/test_install.py -k wheel)
  add_test(NAME costs COMMAND Python::Interpreter -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/costs)
  set_tests_properties(costs PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tools/costs:${PROJECT_BINARY_DIR}/python)
  set_tests_properties(wheel PROPERTIES COST 1000)
  set_tests_properties(package wheel PROPERTIES
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;TKW_BUILD_DIR=${PROJECT_BINARY_DIR};TKW_MOCK_CUDA=${mock_folder}")
endif()
