cmake_minimum_required(VERSION 3.25)
project(bitfold_example LANGUAGES CXX)

if(NOT TARGET bitfold::bitfold)
  find_package(bitfold 0.1 REQUIRED)
endif()

add_executable(compress-and-run compress_and_run.cpp)
target_link_libraries(compress-and-run PRIVATE bitfold::bitfold)
