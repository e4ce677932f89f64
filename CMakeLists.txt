cmake_minimum_required(VERSION 3.26)
project(dynascope LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

add_subdirectory(core)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_core PRIVATE dynascope_core)
install(TARGETS _core LIBRARY DESTINATION dynascope)
install(FILES dynascope.pth DESTINATION .)
