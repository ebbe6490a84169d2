// The CPU plugin lacks chlo.ragged_dot. This multiplies by every group, with other rows zeroed.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// False if the line is something else.
static bool print_ragged_as_dense(FILE *out, const char *line) {
  char y[16], x[16], w[16], sizes[16], axis[2], right_axis[2];
  char m[24], k[24], type[16], right[96], g[24], result[96];
  if (sscanf(line,
             " %%%15[0-9] = \"chlo.ragged_dot\"(%15[^,], %15[^,], %15[^)]) {%*[^[][%1[01]], "
             "%*[^[][%1[0-2]]%*[^}]} : (tensor<%23[0-9]x%23[0-9]x%15[^>]>, %95[^,], "
             "tensor<%23[0-9]xi32>) -> %95s",
             y, x, w, sizes, axis, right_axis, m, k, type, right, g, result) != 12) {
    return false;
  }
  char list[48], integers[96], bools[96], spread[112];
  snprintf(list, sizeof list, "tensor<%sxi32>", g);
  snprintf(integers, sizeof integers, "tensor<%sx%sx%sxi32>", g, m, k);
  snprintf(bools, sizeof bools, "tensor<%sx%sx%sxi1>", g, m, k);
  snprintf(spread, sizeof spread, "tensor<%sx%sx%sx%s>", g, m, k, type);
  bool keeps_rows = axis[0] == '1';
  fprintf(
      out,
      "%%none%1$s = stablehlo.constant dense<0> : tensor<i32>\n"
      "%%ends%1$s = \"stablehlo.reduce_window\"(%2$s, %%none%1$s) ({ ^bb0(%%a: tensor<i32>, %%b: "
      "tensor<i32>): %%c = stablehlo.add %%a, %%b : tensor<i32> stablehlo.return %%c : tensor<i32> "
      "}) {window_dimensions = array<i64: %3$s>, padding = dense<[[%4$ld, 0]]> : tensor<1x2xi64>} "
      ": "
      "(%5$s, tensor<i32>) -> %5$s\n"
      "%%starts%1$s = stablehlo.subtract %%ends%1$s, %2$s : %5$s\n"
      "%%end%1$s = stablehlo.broadcast_in_dim %%ends%1$s, dims = [0] : (%5$s) -> %6$s\n"
      "%%start%1$s = stablehlo.broadcast_in_dim %%starts%1$s, dims = [0] : (%5$s) -> %6$s\n"
      "%%row%1$s = stablehlo.iota dim = 1 : %6$s\n"
      "%%before%1$s = stablehlo.compare LT, %%row%1$s, %%end%1$s : (%6$s, %6$s) -> %7$s\n"
      "%%after%1$s = stablehlo.compare GE, %%row%1$s, %%start%1$s : (%6$s, %6$s) -> %7$s\n"
      "%%own%1$s = stablehlo.and %%before%1$s, %%after%1$s : %7$s\n",
      y, sizes, g, strtol(g, NULL, 10) - 1, list, integers, bools);
  fprintf(out,
          "%%all%1$s = stablehlo.broadcast_in_dim %2$s, dims = [1, 2] : (tensor<%3$sx%4$sx%5$s>) "
          "-> %6$s\n"
          "%%zeros%1$s = stablehlo.constant dense<0.0> : %6$s\n"
          "%%kept%1$s = stablehlo.select %%own%1$s, %%all%1$s, %%zeros%1$s : %7$s, %6$s\n",
          y, x, m, k, type, spread, bools);
  fprintf(out,
          "%%%s = stablehlo.dot_general %%kept%s, %s, contracting_dims = [%s] x [%s%s] : (%s, %s) "
          "-> %s\n",
          y, y, w, keeps_rows ? "0, 2" : "1", keeps_rows ? "0, " : "", right_axis, spread, right,
          result);
  return true;
}

// The caller frees the result.
static char *without_ragged_dots(const char *text) {
  char *rewritten = NULL;
  size_t size = 0;
  FILE *out = open_memstream(&rewritten, &size);
  for (size_t length; *text; text += length + (text[length] == '\n')) {
    length = strcspn(text, "\n");
    char *line = strndup(text, length);
    if (!print_ragged_as_dense(out, line)) {
      fprintf(out, "%s\n", line);
    }
    free(line);
  }
  fclose(out);
  return rewritten;
}
