#include "cli/program.h"

int main(int argc, char** argv) {
  return bitfold::cli::run_program(argc, argv, bitfold::Communicator::alone());
}
