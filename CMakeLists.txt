cmake_minimum_required(VERSION 3.24)
project(torch_tpu LANGUAGES C CXX)

option(TORCH_TPU_WERROR "Treat warnings as errors" OFF)
option(TORCH_TPU_LTO "Optimise across files, which makes each rebuild slower" ON)
option(TORCH_TPU_CORE_ONLY "Leave the binding out" OFF)
set(TORCH_TPU_SANITIZE "" CACHE STRING "Sanitizers for the C core, as -fsanitize takes them")
set(TORCH_TPU_PJRT_INCLUDE "" CACHE PATH "The folder of pjrt_c_api.h, to build without xla-cpu-pjrt")

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Table rows leave out the fields that they do not use.
add_compile_options(-fno-plt -Wall -Wextra -Wno-missing-field-initializers)
if(TORCH_TPU_WERROR)
  add_compile_options(-Werror)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)

function(ask_python result expression)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "from importlib.metadata import distribution; print(${expression})"
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

if(NOT TORCH_TPU_PJRT_INCLUDE)
  ask_python(PLUGIN_DIR "distribution('xla-cpu-pjrt').locate_file('xla_plugins/xla_cpu_pjrt')")
  set(TORCH_TPU_PJRT_INCLUDE ${PLUGIN_DIR}/include)
endif()

file(GLOB CORE_SOURCES CONFIGURE_DEPENDS csrc/*/*.c)
add_library(core OBJECT ${CORE_SOURCES})
target_include_directories(core PUBLIC csrc)
target_include_directories(core SYSTEM PRIVATE ${TORCH_TPU_PJRT_INCLUDE})
target_compile_definitions(core PUBLIC _GNU_SOURCE)
target_link_libraries(core PUBLIC ${CMAKE_DL_LIBS} m pthread)

if(TORCH_TPU_SANITIZE)
  set(SANITIZER_OPTIONS -g -fsanitize=${TORCH_TPU_SANITIZE} -fno-sanitize-recover=all)
  target_compile_options(core PRIVATE ${SANITIZER_OPTIONS})
  target_link_options(core PUBLIC -fsanitize=${TORCH_TPU_SANITIZE})
endif()

# Built only on request. It needs neither PyTorch nor Python.
file(GLOB TEST_SOURCES CONFIGURE_DEPENDS tests/core/*.c)
add_executable(core_tests EXCLUDE_FROM_ALL ${TEST_SOURCES})
target_link_libraries(core_tests PRIVATE core)
target_compile_options(core_tests PRIVATE ${SANITIZER_OPTIONS})
target_compile_definitions(core_tests PRIVATE PLUGIN_PATH="${PLUGIN_DIR}/xla_cpu_pjrt.so")

# Only to tell clang-tidy its flags. tests/simulation/machine.py builds it.
add_library(simulation OBJECT EXCLUDE_FROM_ALL tests/simulation/libtpu.c)
target_link_libraries(simulation PRIVATE core)
target_compile_definitions(simulation PRIVATE CPU_PLUGIN_PATH="")
target_include_directories(simulation SYSTEM PRIVATE ${TORCH_TPU_PJRT_INCLUDE})

if(TORCH_TPU_CORE_ONLY)
  return()
endif()

ask_python(TORCH_DIR "distribution('torch').locate_file('torch')")
ask_python(TORCH_RELEASE "distribution('torch').version.split('+')[0]")

file(GLOB BINDING_SOURCES CONFIGURE_DEPENDS csrc/binding/*.cpp)
# PyTorch's headers take longer than any one file, so the files are compiled as two units. Under this
# name, clang's analyzer also looks into what a unit includes.
list(TRANSFORM BINDING_SOURCES REPLACE ".+" "#include \"\\0\"  // NOLINT(bugprone-suspicious-include)\n")
list(LENGTH BINDING_SOURCES COUNT)
math(EXPR HALF "(${COUNT} + 1) / 2")
add_library(binding MODULE)
foreach(UNIT 0 1)
  math(EXPR FIRST "${UNIT} * ${HALF}")
  list(SUBLIST BINDING_SOURCES ${FIRST} ${HALF} LINES)
  string(JOIN "" LINES ${LINES})
  file(CONFIGURE OUTPUT UnifiedSource${UNIT}.cpp CONTENT "@LINES@" @ONLY)
  target_sources(binding PRIVATE ${CMAKE_BINARY_DIR}/UnifiedSource${UNIT}.cpp)
endforeach()
target_include_directories(binding SYSTEM PRIVATE ${TORCH_DIR}/include)
# Some of PyTorch's classes have another layout without NDEBUG, with which its wheels are built.
target_compile_definitions(binding PRIVATE AT_PER_OPERATOR_HEADERS NDEBUG)
if(TORCH_TPU_SANITIZE)
  target_compile_options(binding PRIVATE -O0) # Only the core is checked, and this builds sooner.
endif()
# `import torch` has loaded these two already, so no search path is needed.
target_link_directories(binding PRIVATE ${TORCH_DIR}/lib)
set_target_properties(core binding PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${TORCH_TPU_LTO})
target_link_libraries(binding PRIVATE core torch_cpu c10)
# The loader reads the PyTorch version from the name, since under another it could not load it.
string(REPLACE "." "_" TORCH_SUFFIX ${TORCH_RELEASE})
set_target_properties(binding PROPERTIES PREFIX "" OUTPUT_NAME _binding_torch_${TORCH_SUFFIX})
install(TARGETS binding DESTINATION torch_tpu)
