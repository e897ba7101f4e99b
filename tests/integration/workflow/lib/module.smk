MARK = "module"


rule count:
    input: "in"
    output: "out/module"
    run:
        shell("(echo {MARK}; wc -l < {input}) > {output}")
