/* What each shell needs to ask `lattice complete`, so that no script lists a command. */
#include <stdlib.h>
#include <string.h>

#include "completion.h"

static const struct {
    const char *shell, *text;
} scripts[] = {
    { "bash", "_lattice() {\n"
              "    # COMP_WORDS is cut at = and :, which options and GPUs have in them.\n"
              "    local line=${COMP_LINE:0:COMP_POINT} words found done\n"
              "    read -ra words <<<\"$line\"\n"
              "    [[ $line != *[[:blank:]] ]] || words+=('')\n"
              "    COMPREPLY=()\n"
              "    found=$(\"${words[0]/#\\~/$HOME}\" complete \"${words[@]:1}\" 2>/dev/null)\n"
              "    [[ $? != 3 ]] || compopt -o default 2>/dev/null\n"
              "    done=${words[-1]%\"$2\"}\n"
              "    while IFS=$'\\t' read -r line _; do\n"
              "        [[ -z $line ]] || COMPREPLY+=(\"${line#\"$done\"}\")\n"
              "    done <<<\"$found\"\n"
              "}\n"
              "complete -F _lattice lattice\n" },
    { "zsh",
      "#compdef lattice\n"
      "_lattice() {\n"
      "    local -a found\n"
      "    found=(${(f)\"$(${~words[1]} complete \"${(@)words[2,CURRENT]}\" 2>/dev/null)\"})\n"
      "    if (( $? == 3 )); then\n"
      "        compset -P '--*='\n"
      "        _files\n"
      "    else\n"
      "        found=(\"${(@)${(@)found//:/\\\\:}/$'\\t'/:}\")\n"
      "        _describe lattice found\n"
      "    fi\n"
      "}\n"
      "if [[ $funcstack[1] == _lattice ]]; then _lattice \"$@\"; else compdef _lattice lattice; "
      "fi\n" },
    { "fish", "function __lattice_complete\n"
              "    set -l words (commandline -opc)\n"
              "    set -l last (commandline -ct)\n"
              "    $words[1] complete $words[2..] \"$last\" 2>/dev/null\n"
              "    if test $status = 3\n"
              "        set -l option (string match -r -- '^--[^=]*=' \"$last\"; or echo)\n"
              "        printf \"%s\\n\" $option(__fish_complete_path (string replace -r -- "
              "'^--[^=]*=' '' \"$last\"))\n"
              "    end\n"
              "end\n"
              "complete -c lattice -f -a '(__lattice_complete)'\n" },
};

static int print_script(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    for (size_t i = 0; i < sizeof(scripts) / sizeof(*scripts); i++) {
        if (strcmp(cli->operands[0], scripts[i].shell) == 0)
            return fputs(scripts[i].text, stdout) < 0;
    }
    die_of_usage(cli, "there is no completion for \"%s\"; use bash, zsh or fish", cli->operands[0]);
}

const struct command completion_commands[] = {
    { "completion", "bash|zsh|fish", "Print a script that completes commands, options and names",
      print_script,
      .examples = "  source <(lattice completion bash)\n"
                  "  lattice completion zsh > ~/.zfunc/_lattice\n"
                  "  lattice completion fish > ~/.config/fish/completions/lattice.fish\n" },
    { "completions", "bash|zsh|fish", NULL, print_script },
    { "complete", "WORD...", NULL, complete, .reads_own_options = true },
    { NULL },
};
