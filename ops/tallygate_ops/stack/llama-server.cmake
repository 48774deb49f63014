# Builds llama-server, for this machine's CPU, in about half the time of llama.cpp's own settings.
# llama_server.py sets LLAMA_SOURCE. The lists of files hold for the version that it pins.
cmake_minimum_required(VERSION 3.19)
project(tallygate_llama C CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON) # lets make compile several libraries at once
foreach(option LLAMA_BUILD_COMMON LLAMA_BUILD_SERVER LLAMA_BUILD_TOOLS)
  set(${option} ON CACHE BOOL "")
endforeach()
foreach(option BUILD_SHARED_LIBS GGML_CCACHE GGML_OPENMP LLAMA_ALL_WARNINGS LLAMA_OPENSSL
               LLAMA_SUBPROCESS LLAMA_USE_PREBUILT_UI)
  set(${option} OFF CACHE BOOL "")
endforeach()

# Optimise only the arithmetic, and the code that runs for every token of the vocabulary.
set(CMAKE_CXX_FLAGS_RELEASE -DNDEBUG)
add_subdirectory(${LLAMA_SOURCE} llama EXCLUDE_FROM_ALL)
target_compile_options(ggml-cpu PRIVATE -O3)
foreach(name grammar sampler vocab)
  set_source_files_properties(${LLAMA_SOURCE}/src/llama-${name}.cpp
    TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O2)
endforeach()

# Most of the remaining time goes into parsing the same headers again and again. So compile each
# library as one file, but for the sources whose private names clash.
string(JOIN "|" clashing
  chat-tts-norm deepseek4 jinja/ json.cpp json-schema.cpp kv-cache-dsv4 modern-bert mtmd-helper)
foreach(target llama llama-common mtmd server-context llama-server-impl)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    get_filename_component(path ${source} ABSOLUTE BASE_DIR ${folder})
    set(apart OFF)
    if(source MATCHES ${clashing})
      set(apart ON)
    endif()
    set_source_files_properties(${path}
      TARGET_DIRECTORY ${target} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ${apart})
  endforeach()
endforeach()

set_target_properties(llama-server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
