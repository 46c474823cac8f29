project:
  type: website
  output-dir: _docs
  resources: [images/*.png]

format:
  html:
    theme: cosmo
    toc: true
    code-overflow: wrap
    html-math-method: mathml
    css: site.css
    tbl-colwidths: false

website:
  title: hypergnn
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      # This is also the reading order, from which nbs/book.py writes the previous and next links.
      - section: Getting started
        contents: [guide/start.ipynb, guide/primer.ipynb]
      - section: Uncertainty
        contents: [uncertainty/metrics.ipynb, uncertainty/decomposition.ipynb, uncertainty/conformal.ipynb,
          uncertainty/target.ipynb, uncertainty/temperature.ipynb, uncertainty/regression.ipynb,
          uncertainty/multilabel.ipynb, uncertainty/online.ipynb,
          uncertainty/calibrator.ipynb]
      - section: HyperU-GCN
        contents: [hyperu/response.ipynb, hyperu/posterior.ipynb, hyperu/network.ipynb, hyperu/model.ipynb,
          hyperu/module.ipynb, hyperu/restarts.ipynb,
          baselines/plain.ipynb, results/hyperu.ipynb]
      - section: GASSO
        contents: [gasso/mixed.ipynb, gasso/supernet.ipynb, gasso/structure.ipynb, gasso/model.ipynb,
          baselines/search.ipynb, results/gasso.ipynb]
      - section: Graphs, examples and time
        contents: [data/examples.ipynb, data/edges.ipynb, data/graph.ipynb, data/identity.ipynb,
          data/schema.ipynb, features/columns.ipynb, features/aggregates.ipynb,
          features/encoder.ipynb, estimator/split_record.ipynb, estimator/pipeline.ipynb]
      - section: AutoGNN
        contents: [members/labels.ipynb, members/linear.ipynb, members/trees.ipynb, members/networks.ipynb,
          members/self_tuning.ipynb, members/catalogue.ipynb, auto/reweighting.ipynb, auto/portfolio.ipynb,
          auto/stacking.ipynb, auto/model.ipynb, diagnostics/decision.ipynb, diagnostics/explanation.ipynb,
          diagnostics/shift.ipynb, diagnostics/labels.ipynb]
      - section: Forecasts
        contents: [data/database.ipynb, io/forecast.ipynb, features/events.ipynb, features/leakage.ipynb]
      - section: Links
        contents: [links/pairs.ipynb, links/probabilities.ipynb, links/ranker.ipynb, links/model.ipynb]
      - section: Serving
        contents: [serving/history.ipynb, serving/cache.ipynb, serving/feedback.ipynb, serving/monitor.ipynb,
          serving/forecast.ipynb, serving/scorer.ipynb]
      - section: Guides
        contents: [guide/data.ipynb, guide/forecasts.ipynb, guide/links.ipynb, guide/fraud.ipynb, guide/serving.ipynb,
          guide/targets.ipynb, guide/methods.ipynb,
          guide/own_model.ipynb]
      - section: Results and reference
        contents: [results/auto.ipynb, results/tables.ipynb, results/speed.ipynb, guide/reference.ipynb,
          guide/papers.ipynb]
      - section: "Appendix: tensors"
        contents: [nn/arrays.ipynb, nn/sparse.ipynb, nn/dropout.ipynb, nn/adjacency.ipynb, nn/operations.ipynb,
          nn/interop.ipynb, hyperu/adapter.ipynb]
      - section: "Appendix: training"
        contents: [training/batch.ipynb, training/member.ipynb, training/loop.ipynb, training/sampling.ipynb,
          training/workers.ipynb]
      - section: "Appendix: input and output"
        contents: [io/tables.ipynb, data/times.ipynb, io/cells.ipynb, io/joins.ipynb, io/reader.ipynb, io/database.ipynb,
          io/rows.ipynb, io/datasets.ipynb, data/pyg.ipynb, data/synthetic.ipynb, io/storage.ipynb,
          io/migrations.ipynb]
      - section: "Appendix: estimators"
        contents: [estimator/settings.ipynb, estimator/base.ipynb, estimator/posthoc.ipynb, loading.ipynb,
          init.ipynb, hyperu/init.ipynb, gasso/init.ipynb, baselines/init.ipynb, cli/outputs.ipynb, cli/init.ipynb]
      - section: "Appendix: reports"
        contents: [diagnostics/summary.ipynb, views/page.ipynb, views/figures.ipynb, views/report.ipynb,
          views/explorer.ipynb]
      - section: "Appendix: experiments"
        contents: [experiments/runner.ipynb, experiments/papers.ipynb, experiments/pyg.ipynb,
          experiments/benchmark.ipynb, experiments/portfolio.ipynb, experiments/diagnostics.ipynb, experiments/forecasts.ipynb, experiments/links.ipynb, experiments/performance.ipynb]
