# The core is a plain C++ library: `cmake -S core -B build/core` needs no Python.
cmake_minimum_required(VERSION 3.26)
project(dynascope_core LANGUAGES CXX)

option(DYNASCOPE_UNITY "Compile each folder as one unit: a faster core, but slower to rebuild" ON)
option(DYNASCOPE_FUZZ "Build each tools/fuzz_*.cpp as a libFuzzer target, with sanitizers throughout (needs clang)" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(dynascope_core STATIC ${sources})
target_include_directories(dynascope_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(dynascope_core PUBLIC cxx_std_20)
set_target_properties(dynascope_core PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)

# A pass spans several files and makes many small calls between them, so each folder is compiled as one unit.
set_target_properties(dynascope_core PROPERTIES UNITY_BUILD ${DYNASCOPE_UNITY} UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  if(group STREQUAL "structure")  # It drives the lifter, node by node.
    set(group lift)
  endif()
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

if(DYNASCOPE_FUZZ OR CMAKE_BUILD_TYPE STREQUAL "Debug")
  target_compile_definitions(dynascope_core PRIVATE DYNASCOPE_CHECK_PASSES)
endif()

if(NOT MSVC)
  target_compile_options(dynascope_core PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # In units this large, the default runs out before the small accessors are inlined.
  target_compile_options(dynascope_core PRIVATE --param=inline-unit-growth=100)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  target_compile_options(dynascope_core PUBLIC -Wno-restrict)  # It fires inside GCC 12's own std::string.
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  if(DYNASCOPE_FUZZ)
    target_compile_options(dynascope_core PUBLIC
      -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
    file(GLOB fuzzers CONFIGURE_DEPENDS ../tools/fuzz_*.cpp)
    foreach(source IN LISTS fuzzers)
      cmake_path(GET source STEM fuzzer)
      add_executable(${fuzzer} ${source})
      target_link_libraries(${fuzzer} PRIVATE dynascope_core -fsanitize=fuzzer,address,undefined)
    endforeach()
  else()
    add_executable(decompile_files ../tools/decompile_files.cpp)
    target_link_libraries(decompile_files PRIVATE dynascope_core)
  endif()
endif()
