// Compresses a model, and continues a prompt with it.
#include <iostream>

#include <bitfold/error.h>
#include <bitfold/jobs.h>
#include <bitfold/model.h>

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: compress-and-run SOURCE OUT PROMPT\n";
    return 2;
  }
  const bitfold::Contents contents = bitfold::compress(argv[1], argv[2], {{"--method", "quanto:qint8"}});
  std::cerr << contents.module_count << " modules compressed\n";

  const bitfold::Model model(argv[2]);
  bitfold::Generation answer = model.generate(model.encode(argv[3]), {{"--max-tokens", "20"}});
  while (const auto piece = answer.next()) std::cout << *piece << std::flush;
  std::cout << '\n';
  return 0;
} catch (const bitfold::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
