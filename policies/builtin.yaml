# The policies that every site has. A site's own policy of the same name replaces one.
policies:
  - name: "off"
    description: No tracing, no steering and no summary.
    mode: "off"
  - name: observe
    description: Report the job's energy, and do not steer.
    mode: observe
  - name: performance
    description: Save what can be saved within 2% more run time.
    max_slowdown: 2%
  - name: balanced
    description: Save what can be saved within 5% more run time.
    max_slowdown: 5%
  - name: eco
    description: Save what can be saved within 10% more run time.
    max_slowdown: 10%
  - name: min-energy
    description: Use the least energy, however long it takes.
    max_slowdown: unbounded
