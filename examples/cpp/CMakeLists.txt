cmake_minimum_required(VERSION 3.20)
project(convert_example LANGUAGES CXX)

find_package(opcast 0.1 REQUIRED)

add_executable(convert_example main.cpp)
target_link_libraries(convert_example PRIVATE opcast::opcast)
