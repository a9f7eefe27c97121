// usage: convert_cpp INPUT OUTPUT
#include <iostream>
#include <vector>
#include <weightport/host.hpp>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  try {
    const weightport::Host host;
    const auto input = weightport::Checkpoint::open(argv[1]);
    std::cout << "family: " << host.detect(input).family << '\n';
    const weightport::Conversion conversion = host.plan(input, {.target = "transformers"});

    // One tensor at a time into our own memory...
    for (const weightport::TensorInfo& tensor : conversion.tensors()) {
      std::vector<std::byte> bytes(byte_size(tensor.dtype, tensor.shape));
      conversion.read(tensor.name, bytes);
      std::cout << weightport::printable(tensor.name) << ": " << bytes.size() << " bytes\n";
    }
    // ...or all of them into a file.
    conversion.write(argv[2]);
  } catch (const weightport::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
