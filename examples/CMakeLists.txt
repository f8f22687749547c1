# The examples, against an installed Plait: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(plait_examples C)

find_package(Plait 0.1 REQUIRED)

foreach(program hello client_server kv_cache)
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} PRIVATE Plait::plait)
endforeach()

# A module needs the headers, and not the library.
add_library(plait_unix MODULE transport/unix.c)
set_target_properties(plait_unix PROPERTIES PREFIX "")
target_include_directories(plait_unix PRIVATE
    $<TARGET_PROPERTY:Plait::plait,INTERFACE_INCLUDE_DIRECTORIES>)
