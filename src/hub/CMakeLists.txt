target_sources(bitfold PRIVATE
  cache.cpp
  download.cpp
  http.cpp
  hub.cpp
  listing.cpp
  offline.cpp
  refusal.cpp
  remote.cpp
  selection.cpp
  settings.cpp)
target_link_libraries(bitfold PRIVATE CURL::libcurl)
