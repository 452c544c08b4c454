add_custom_target(fuzzers)

# NAME.cpp becomes the program fuzz_NAME. With TKW_FUZZ it is a libFuzzer target, and otherwise it only replays.
function(tkw_fuzz_target name)
  add_executable(fuzz_${name} ${name}.cpp $<IF:$<BOOL:${TKW_FUZZ}>,libfuzzer.cpp,replay.cpp>)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE $<$<BOOL:${TKW_FUZZ}>:-fsanitize=fuzzer>)
  add_dependencies(fuzzers fuzz_${name})
  add_test(NAME parsers.${name}
           COMMAND fuzz_${name} $<$<BOOL:${TKW_FUZZ}>:-runs=0> ${CMAKE_CURRENT_SOURCE_DIR}/inputs/${name}
           COMMAND_EXPAND_LISTS)
  set_tests_properties(parsers.${name} PROPERTIES TIMEOUT 30)
endfunction()

tkw_fuzz_target(source tkw_sema tkw_format)
tkw_fuzz_target(ir tkw_ir)
tkw_fuzz_target(manifest tkw_launch)
tkw_fuzz_target(ptx tkw_sim)
tkw_fuzz_target(npy tkw_data)
tkw_fuzz_target(record tkw_launch tkw_support)
# Their components would bring all of inference and LLVM. What these two need of those is never called here.
target_sources(fuzz_record PRIVATE ../../compiler/driver/record.cpp ../../compiler/cost/shape.cpp)
