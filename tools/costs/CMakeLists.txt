# The fitter's binding of the cost model. It lies beside the package `tkw` in the build tree, and is never installed.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(tkw_cost_model NB_DOMAIN tkw_cost_model NOMINSIZE NB_SUPPRESS_WARNINGS binding.cpp)
target_link_libraries(tkw_cost_model PRIVATE tkw_jit tkw_sim)
set_target_properties(tkw_cost_model PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/python)
