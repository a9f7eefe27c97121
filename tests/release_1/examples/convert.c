/* usage: convert_c INPUT OUTPUT */
#include <stdio.h>
#include <weightport/host.h>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const weightport_options options = {.size = sizeof options, .target = "transformers"};
  weightport_host* host = NULL;
  char* report = NULL;

  weightport_error* error = weightport_host_new(&options, &host);
  if (!error) error = weightport_convert(host, argv[1], argv[2], &options, &report);

  const int status = error ? 1 : 0;
  if (error) {
    fprintf(stderr, "%s\n", weightport_error_message(error));
  } else {
    puts(report);
  }
  weightport_error_free(error);
  weightport_text_free(report);
  weightport_host_free(host);
  return status;
}
